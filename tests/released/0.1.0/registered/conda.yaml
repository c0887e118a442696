channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=23.2.1
- pip:
  - espeakng-loader==0.2.4
  - filelock==4.7.0
  - mlflow==3.18.2
  - num2words==0.5.14
  - numpy==2.4.6
  - psutil==7.2.2
  - pydantic==2.14.4
  - pyloudnorm==0.2.0
  - rich==15.0.0
  - ruamel-yaml==0.19.1
  - safetensors==0.8.0
  - soundfile==0.14.0
  - soxr==1.2.0
  - torch==2.13.0
  - transformers==5.27.1
name: mlflow-env
